"""Trains 500 trees on made-up rows and exports them: export_trees.py LIBRARY FILE."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxmltools
from lightgbm import LGBMRegressor
from onnxmltools.convert.common.data_types import FloatTensorType
from xgboost import XGBRegressor

TREES, ROWS, FEATURES = 500, 5000, 32

rng = np.random.default_rng(0)
x = rng.standard_normal((ROWS, FEATURES), np.float32)
y = np.tanh(x @ rng.standard_normal((FEATURES, 8)) / 3).sum(1) + rng.standard_normal(ROWS) / 2
x[rng.random(x.shape) < 0.05] = np.nan

# Their defaults: XGBoost grows six levels, and LightGBM 31 leaves at any depth.
exporters: dict[str, tuple[Any, Any]] = {
    "XGBoost": (XGBRegressor(n_estimators=TREES, learning_rate=0.05), onnxmltools.convert_xgboost),
    "LightGBM": (LGBMRegressor(n_estimators=TREES, n_jobs=1), onnxmltools.convert_lightgbm),
}
model, convert = exporters[sys.argv[1]]
exported = convert(model.fit(x, y), initial_types=[("x", FloatTensorType([None, FEATURES]))])
Path(sys.argv[2]).write_bytes(exported.SerializeToString())
