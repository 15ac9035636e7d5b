"""The stages of the indexing pipeline. `pipeline.STAGES` lists them in order."""
