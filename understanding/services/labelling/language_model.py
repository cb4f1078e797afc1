"""Requests structured output from an OpenAI-compatible chat completions endpoint."""

import json
from typing import Any

import openai
from openai.types.chat import ChatCompletion

from understanding.errors import ItemError, Outage
from understanding.settings import LanguageModelSettings

MAX_COMPLETION_TOKENS = 2048
MAX_MESSAGE_LENGTH = 300
PLACEHOLDER_API_KEY = "no-api-key"
"""Sent if `api_key` is not set. The client would otherwise send `OPENAI_API_KEY` to whichever server is configured."""
_ITEM_ERROR_STATUSES = (400, 413, 422)
"""The statuses with which servers refuse one text, because of a content filter or the context length."""


class LanguageModel:
    """The endpoint in `settings`. Thread-safe. The client retries rate limits, timeouts and server errors twice."""

    def __init__(self, settings: LanguageModelSettings) -> None:
        self._settings = settings
        configured_key = settings.api_key.get_secret_value() if settings.api_key else ""
        self._api_key = configured_key or PLACEHOLDER_API_KEY
        self._client = openai.OpenAI(
            base_url=settings.base_url,
            api_key=self._api_key,
            timeout=settings.timeout_s,
            # A redirect would send the item's text to a server that the settings do not name.
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )

    def close(self) -> None:
        """Close the HTTP connections."""
        self._client.close()

    def request_json(self, instructions: str, document: dict[str, str], schema: dict[str, Any]) -> str:
        """Return the model's answer for `document`, which the server is asked to constrain to `schema`.

        Raise `ItemError` if the server refuses this document, and `Outage` for any other failure.
        """
        try:
            completion = self._client.chat.completions.create(
                model=self._settings.model,
                messages=[
                    {"role": "system", "content": instructions},
                    {"role": "user", "content": json.dumps(document, ensure_ascii=False)},
                ],
                response_format={
                    "type": "json_schema",
                    "json_schema": {"name": "label", "strict": True, "schema": schema},
                },
                max_completion_tokens=MAX_COMPLETION_TOKENS,
                extra_body=self._settings.parameters,
            )
        except openai.APIError as error:
            is_item_error = isinstance(error, openai.APIStatusError) and error.status_code in _ITEM_ERROR_STATUSES
            error_class = ItemError if is_item_error else Outage
            # The original exception is not chained, because a server may quote the API key in its message.
            raise error_class(self._describe_error(error)) from None
        if not isinstance(completion, ChatCompletion) or not completion.choices:
            raise Outage("the response is not a chat completion; check language_model.base_url")
        choice = completion.choices[0]
        if choice.finish_reason == "length":
            raise ItemError("the answer exceeds max_completion_tokens")
        if not choice.message or not isinstance(choice.message.content, str):
            raise ItemError("the model refused to answer")
        return choice.message.content

    def _describe_error(self, error: openai.APIError) -> str:
        message = error.message.replace(self._api_key, "***")
        return " ".join(message.split())[:MAX_MESSAGE_LENGTH]
