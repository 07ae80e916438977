"""The default ranking: cheap signals propose items, and a small fitted network orders them."""
