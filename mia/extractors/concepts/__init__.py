"""From a photo to its concepts: words for what it shows, best first."""
