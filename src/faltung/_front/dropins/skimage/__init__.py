"""The jobs of `faltung.skimage`, each as a fused formula."""
