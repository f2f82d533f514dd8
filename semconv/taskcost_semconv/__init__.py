"""What the SDK and the processor must agree on: attribute names, token kinds, money and prices."""
