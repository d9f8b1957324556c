"""Writes a model in CTranslate2's format, in FP32: whisper_convert.py MODEL FOLDER."""

import sys

from ctranslate2.converters import TransformersConverter

model, folder = sys.argv[1:]
TransformersConverter(model, copy_files=["tokenizer.json"]).convert(folder, force=True)
