"""A phrase index (DenSPI; Seo et al., 2019): text is encoded once, without the question."""
