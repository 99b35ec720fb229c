"""What a node does for a service's replica, beyond running it as a job."""
