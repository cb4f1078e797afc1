"""The exception types, by who must act: the user (`UserError`), nobody (`ItemError`), or the operator (`Outage`)."""


class Message(str):
    """An error's English text, which keeps its `%(name)s` template and values so that the pages can translate it."""

    template: str
    values: dict[str, object]

    def __new__(cls, template: str, /, **values: object) -> Message:
        # Copying and unpickling pass the formatted text with no values, and then restore the attributes.
        message = super().__new__(cls, template % values if values else template)
        message.template = template
        message.values = values
        return message


class UserError(Exception):
    """A command, file or setting is invalid. The message gives the cause and the fix."""


class InvalidSettingsError(UserError):
    """settings.toml, a table that it names, or an `UNDERSTANDING_*` variable is invalid."""


class NotFound(UserError):
    """The requested item, correction or file does not exist."""


class Conflict(UserError):
    """The caller's revision or cursor no longer matches the store."""


class ItemError(Exception):
    """One item cannot be processed with its current content. It fails without a retry, and other items continue."""


class Outage(Exception):
    """The store, the disk or a model is unavailable. No item fails, and no attempt is counted."""


class ForeignStoreError(Outage):
    """Another store owns the configured media location, storage location or Redis prefix."""


class OverloadError(Outage):
    """Too many requests are in progress. The same request can succeed later."""


class InternalError(Outage):
    """This package raised an unexpected exception. The item stays pending, and the other items are still processed."""


class InsufficientDataError(Exception):
    """There is not yet enough data to train a model."""
