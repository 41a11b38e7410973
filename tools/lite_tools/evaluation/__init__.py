"""`lite eval`: reading labeled data sets, and measuring a model's accuracy on them."""
