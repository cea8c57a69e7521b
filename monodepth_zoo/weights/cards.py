def model_card(*a): return None
