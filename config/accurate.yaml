# For a GPU or spare cores: several weight samples on every frame.
# docs/parameters.md lists what the preset sets; a parameter given here comes before it.
/**:
  ros__parameters:
    preset: accurate
