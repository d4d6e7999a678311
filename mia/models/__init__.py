"""The networks. They only compute: what is trained, on what and with which loss belongs to `mia.tasks`."""
