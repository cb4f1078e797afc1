"""Ties a head to the content of the frozen encoder directory that it was trained on, which its config names by path."""

from pathlib import Path

from content_models.model_directory import ModelDirectory
from content_models.pretrained import get_model_version
from content_models.text.encoder.config import EncoderConfig

ENCODER_VERSION_KEY = "encoder_version"


def record_encoder_version(model: ModelDirectory) -> ModelDirectory:
    """Return `model`, with its encoder's version added to the config if that encoder is a directory of the user's."""
    encoder_name = EncoderConfig(model.config.get("encoder", "")).model_name
    is_fine_tuned = any(member.tuned_encoder_path for member in model.list_models())
    if not encoder_name or is_fine_tuned or not Path(encoder_name).is_dir():
        return model
    return model.update_config(**{ENCODER_VERSION_KEY: get_model_version(encoder_name)})


def describe_encoder_mismatch(model: ModelDirectory) -> str:
    """Return an error message if `model` or a member recorded another version than its encoder has, or else ""."""
    for member in model.list_models():
        if expected_version := member.config.get(ENCODER_VERSION_KEY):
            encoder_name = EncoderConfig(member.config["encoder"]).model_name
            if get_model_version(encoder_name) != expected_version:
                return (
                    f"{model.path} was trained on the encoder in {encoder_name}, which is missing or has changed; "
                    "restore that directory, or train the model again"
                )
    return ""
