"""Statistics and differences of whole collections, in bounded memory."""
