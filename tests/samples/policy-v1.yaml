apiVersion: nodepulse.io/v1
kind: Policy
pools:
- name: shops
  selector: site in (shop, kiosk),!gpu
  gracePeriod: 15m
  markPods: false
  evict: false
- name: cache
  selector: tier=cache
  gracePeriod: 45s
  maxTolerationSeconds: 10
