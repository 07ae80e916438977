"""The default ranking: a few cheap signals propose items, and a small fitted network orders them."""
