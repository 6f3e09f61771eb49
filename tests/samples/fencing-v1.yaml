apiVersion: nodepulse.io/v1
kind: Fencing
groups:
- name: racks
  selector: pool=db
  after: 5s
  powerOn: true
  maxPerHour: 2
  devices:
  - agent: fence_redfish
    params: {username: admin, ssl-insecure: 1}
    paramFiles: {password: /etc/fence/bmc}
    nodes:
      db-1: {ip: bmc-1.example, systems_uri: /redfish/v1/Systems/1}
      db-2: {ip: bmc-2.example, systems_uri: /redfish/v1/Systems/1}
  - agent: fence_apc
    params: {ip: pdu.example, plug: "{name}", password: hunter2}
- name: rest
  selector: ""
  powerOff: false
  devices:
  - agent: fence_virsh
    params: {plug: "vm-{name}"}
