"""Changes of refs, which a frontend reads from Ref-CAS once for all of its subscribers."""
