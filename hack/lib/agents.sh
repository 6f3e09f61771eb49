# shellcheck shell=bash
# The files of the second image: the fence agents of this machine's distribution, with all that they depend on.

# Beside the agents, the programs that they run, and the libraries that their package only suggests.
readonly agent_packages=(fence-agents ipmitool snmp openssh-client ca-certificates
  python3-azure python3-keystoneclient python3-novaclient python3-openshift python3-socks)
# What the agents import only once they are at work.
readonly late_imports='import boto3, googleapiclient.discovery, oauth2client.service_account, socks, yaml
import keystoneclient.auth.identity, novaclient.client, openshift.dynamic
from azure.identity import ClientSecretCredential
from azure.mgmt.compute import ComputeManagementClient
login = ClientSecretCredential("tenant", "client", "secret")
ComputeManagementClient(login, "subscription").virtual_machines'

# Azure's libraries are half a gigabyte, of which its agent uses a tenth.
prune_azure() {
  local azure=$1/usr/lib/python3/dist-packages/azure
  find "$azure" -mindepth 1 -maxdepth 1 -type d ! -name core ! -name identity ! -name mgmt ! -name profiles -exec rm -r {} +
  find "$azure/mgmt" -mindepth 1 -maxdepth 1 -type d ! -name core ! -name compute -exec rm -r {} +
  find "$azure/mgmt/compute" -type d -name aio -prune -exec rm -r {} +
}

# unpack_agents ROOT SCRATCH: it needs no root, and runs no script of any package.
unpack_agents() {
  local root=$1 apt=$2 file directory
  mkdir -p "$apt"/{lists,archives}/partial "$root"/{tmp,etc/ssl/certs,var/lib/dpkg}
  : >"$apt/status"
  local options=(-qq -o "Dir::State::lists=$apt/lists" -o "Dir::State::status=$apt/status" -o "Dir::Cache=$apt"
    -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
  apt-get "${options[@]}" update >&2
  apt-get "${options[@]}" install --download-only --yes --no-install-recommends "${agent_packages[@]}" >/dev/null
  for directory in bin sbin lib lib64; do
    mkdir -p "$root/usr/$directory"
    ln -s "usr/$directory" "$root/$directory"
  done
  for file in "$apt"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$file" | tar -x -C "$root" --keep-directory-symlink --no-same-owner --no-same-permissions
    # Scanners find an image's packages here.
    printf '%s\nStatus: install ok installed\n\n' "$(dpkg-deb --field "$file")" >>"$root/var/lib/dpkg/status"
  done
  rm -rf "$root"/usr/share/{man,locale}
  # The distribution lacks what these need.
  rm -f "$root"/usr/sbin/fence_{aliyun,ironic}
  prune_azure "$root"
  cat "$root"/usr/share/ca-certificates/mozilla/*.crt >"$root/etc/ssl/certs/ca-certificates.crt"
  echo 'nonroot:x:65532:65532::/tmp:/bin/false' >"$root/etc/passwd"
  # The root file system is read-only, so without this each agent would compile its libraries anew.
  "$root/usr/bin/python3" -m compileall -q -f --invalidation-mode unchecked-hash -s "$root" -p / \
    "$root"/usr/lib/python3.* "$root"/usr/share/fence \
    "$root"/usr/lib/python3/dist-packages/{requests,urllib3,idna,charset_normalizer,chardet,pexpect,ptyprocess} \
    "$root"/usr/lib/python3/dist-packages/{boto3,botocore,dateutil,jmespath,s3transfer} >&2
  "$root/usr/bin/python3" -I -B -S -c "import site; site.addsitedir('$root/usr/lib/python3/dist-packages')
$late_imports" || fail "an agent's library is missing from the image"
}
