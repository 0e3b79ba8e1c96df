# Scripts for the ranks, which import their neighbours as scripts do.
collect_ignore = ["programs"]
