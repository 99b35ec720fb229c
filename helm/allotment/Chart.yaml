apiVersion: v2
name: allotment
description: A scheduler for Celery that places every task by capacity and rules
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [celery, scheduler, autoscaling]
