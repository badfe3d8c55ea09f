"""Turns the bytes of a user's file into text."""


def decode_text(content: bytes) -> str:
    """Reads UTF-8, UTF-16 or a Western code page. Damaged UTF-16 raises UnicodeDecodeError."""
    # Only for speed: ftfy gives the same, but takes a while to load, and seconds per 100 MB.
    if content.isascii():
        return content.decode()
    from ftfy import guess_bytes

    return guess_bytes(content)[0].removeprefix("\N{BYTE ORDER MARK}")
