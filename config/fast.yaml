# For a slow CPU: int8, and passes skipped where flow can carry the result. Needs ONNX Runtime.
# docs/parameters.md lists what the preset sets; a parameter given here comes before it.
/**:
  ros__parameters:
    preset: fast
