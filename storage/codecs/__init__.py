"""Sample codecs: the bytes of a file to an array, and back."""
