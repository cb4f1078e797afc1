"""A MobileNetV2 with squeeze-and-excitation layers that locates five landmarks in a face box."""
