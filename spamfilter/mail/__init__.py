"""Reading and marking messages. Pure: bytes in, values out, bounded work."""
