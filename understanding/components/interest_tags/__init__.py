"""The interest tags component: the vocabulary tags that an item is about, whether or not it names them."""

from understanding.pipeline.component import Component


class InterestTagsComponent(Component):
    """Has no field. The ranked tags component publishes its tags."""

    stage = "understanding.components.interest_tags.stage:InterestTags"
