"""Running plans for a consumer: epochs, prefetching, delivery and saved states."""
