"""An SE-ResNet that embeds aligned faces."""
