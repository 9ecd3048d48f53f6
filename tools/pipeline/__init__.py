"""`accelemu run pipeline`: frames from a camera to an encoder, across the devices of one chip."""
