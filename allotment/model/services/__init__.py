"""Services as they live: definitions, stored state, and the next steps. Where replicas go is in `service_placing`."""
