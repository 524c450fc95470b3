"""How much to hold, and when to start. These functions change nothing, and no cap rests on them: only on bounds."""
