"""Problems whose goal is drawn anew for each episode."""
