"""What real Linux programs need around the ioctls: sysfs, xclbins, stand-ins, a log and `top`."""
