"""One adapter for each provider SDK: where to patch it, and how to read its requests and replies."""

from taskcost.providers import anthropic, bedrock, google, litellm, openai

PATCHES = (*openai.PATCHES, *anthropic.PATCHES, *google.PATCHES, *bedrock.PATCHES, *litellm.PATCHES)
