"""What the kernel and the devices share: system memory, the bus and the IOMMU."""
