"""Is this GPU cluster's network ready for distributed training?"""
