"""Active learning on a trained model: selecting images, labelling them in a browser, and refitting."""
