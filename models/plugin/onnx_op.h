/* onnx_op.h: how the ONNX importer reaches the ops of plugins. */
#pragma once

#include "models/onnx/import.h"
#include "models/plugin/plugins.h"

/* The importer of any node whose op is among `import->plugins`. */
extern const struct onnx_op onnx_plugin_op;
