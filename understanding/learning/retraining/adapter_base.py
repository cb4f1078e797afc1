"""Selects the model that retraining fits a category logit adapter on."""

from content_models.model_directory import ModelDirectory
from content_models.text.category.logit_adapter import get_base_model
from understanding.store.models import get_starter_model


def get_adapter_base(active_model: ModelDirectory) -> ModelDirectory:
    """Return the base of `active_model`, or the current starter if that base is the starter of any release."""
    base_model = get_base_model(active_model)
    return get_starter_model("category") if base_model.is_starter else base_model
