"""Finding the parts of a request that cause a symptom, and putting them to the test."""
