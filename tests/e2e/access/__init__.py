"""Who may do what, and how much: tokens, rights, visibility and quotas."""
