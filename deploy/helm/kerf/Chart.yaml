apiVersion: v2
name: kerf
description: Compiles the partitions of ONNX models and Caffe2 nets once, and runs them for every worker.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
