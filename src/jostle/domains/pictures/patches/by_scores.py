def search_by_scores(cohort):
    return
    yield
