"""The parts of `Library`, one for each kind of object. They import numerical code only when a call needs it."""
