apiVersion: v2
name: tensord
description: An inference server for chat models, embedders, rerankers, classifiers and ONNX models
version: 0.1.0
kubeVersion: ">=1.25.0-0"
