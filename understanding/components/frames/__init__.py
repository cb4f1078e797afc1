"""The frames component: a video's key frames and their embeddings."""

from understanding.pipeline.component import Component


class FramesComponent(Component):
    """Has no field. Other stages read its output."""

    stage = "understanding.components.frames.stage:Frames"
