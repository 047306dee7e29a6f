"""SmolLM2's chat format, written out here so that tests need not trust ntx's interpreter."""

SYSTEM = "You are brief."


def chatml(*turns):
    """The turns are the user's and the assistant's, in turn."""
    messages = [("system", SYSTEM), *((("user", "assistant")[index % 2], text) for index, text in enumerate(turns))]
    return "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in messages) + "<|im_start|>assistant\n"
