//! OVN on Open vSwitch's userspace datapath, with the rows that Octavia's OVN provider writes.
//!
//! Members move from the lab's bridge to a logical switch. All other hosts reach that switch, and
//! the balancer in it, through one port.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use super::{LoadBalancer, installation};
use crate::{API_PORT, Host, Process, Timing, VIP, feed, program, run, scratch, wait_until};

/// Its port answers ARP for the balancer's address.
const ROUTER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 252);
/// Where the checks come from.
const MONITOR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 253);

pub struct Ovn {
    installation: PathBuf,
    dir: PathBuf,
    members: Mutex<BTreeMap<String, Ipv4Addr>>,
    daemons: Vec<Process>,
}

impl Ovn {
    pub fn start(timing: Timing) -> Self {
        let mut ovn = Self {
            installation: installation("DRAINWARD_TEST_OVN"),
            dir: scratch("ovn"),
            members: Mutex::default(),
            daemons: Vec::new(),
        };
        ovn.start_daemons();
        ovn.create_subnet();
        ovn.create_balancer(timing);
        ovn
    }

    fn start_daemons(&mut self) {
        let dir = self.dir.display().to_string();
        for (name, schema) in [
            ("db", "vswitch"),
            ("ovnnb_db", "ovn-nb"),
            ("ovnsb_db", "ovn-sb"),
        ] {
            let schema = self.installation.join(format!("{schema}.ovsschema"));
            run(self
                .command("ovsdb-tool", &format!("create {dir}/{name}"))
                .arg(schema));
            self.spawn(
                "ovsdb-server",
                &format!("{dir}/{name} --remote=punix:{dir}/{name}.sock"),
            );
            wait_until("a database's socket", || {
                self.dir.join(format!("{name}.sock")).exists()
            });
        }
        self.vsctl(&format!(
            "--no-wait init -- set Open_vSwitch . external_ids:system-id=lab
             external_ids:ovn-remote=unix:{dir}/ovnsb_db.sock external_ids:ovn-encap-type=geneve
             external_ids:ovn-encap-ip=127.0.0.1 external_ids:ovn-bridge-datapath-type=netdev"
        ));
        self.spawn("ovs-vswitchd", "--disable-system");
        self.vsctl("add-br br-int -- set Bridge br-int datapath_type=netdev fail_mode=secure");
        self.spawn("ovn-northd", "");
        // On a busy machine, ovn-controller 25.03 hangs for good in about a quarter of its starts.
        wait_until("an ovn-controller that applies changes", || {
            self.spawn("ovn-controller", "");
            let succeeds = |name, args| self.command(name, args).output().unwrap().status.success();
            let works = succeeds("ovn-sbctl", "--timeout=3 wait-until Chassis_Private lab")
                && succeeds("ovn-nbctl", "--timeout=3 --wait=hv sync");
            if !works {
                self.daemons.pop();
            }
            works
        });
    }

    fn create_subnet(&self) {
        self.nbctl(&format!(
            "ls-add subnet -- lr-add router -- lrp-add router gateway 02:00:00:00:00:fc {ROUTER}/24
             -- lsp-add subnet router-port -- lsp-set-type router-port router
             -- lsp-set-addresses router-port router -- lsp-set-options router-port router-port=gateway
             -- lsp-add subnet monitor -- lsp-set-type monitor localport"
        ));
        self.set_addresses("monitor", &format!("02:00:00:00:00:fd {MONITOR}"));
        feed(
            program("ip").args(["-batch", "-"]),
            "link add to-ovn up master lab0 type veth peer name from-lab\nlink set from-lab up\n",
        );
        stop_offloading(&mut program("ethtool"), "to-ovn");
        self.plug("from-lab", "from-lab", "unknown");
    }

    fn create_balancer(&self, timing: Timing) {
        let (interval, timeout) = (timing.interval.as_secs(), timing.timeout.as_secs());
        let Timing { fall, rise, .. } = timing;
        self.nbctl(&format!(
            r#"--id=@check create Load_Balancer_Health_Check vip="{VIP}:{API_PORT}"
               options:interval={interval} options:timeout={timeout}
               options:success_count={rise} options:failure_count={fall}
               -- create Load_Balancer name=api protocol=tcp health_check=@check
               selection_fields=ip_dst,ip_src,tp_dst,tp_src"#
        ));
        self.nbctl("ls-lb-add subnet api -- lr-lb-add router api");
    }

    /// Makes a network interface a port of the logical switch.
    fn plug(&self, port: &str, interface: &str, addresses: &str) {
        self.nbctl(&format!("lsp-add subnet {port}"));
        self.set_addresses(port, addresses);
        run(program("ip").args(["link", "set", interface, "nomaster"]));
        self.vsctl(&format!(
            "add-port br-int {interface} -- set Interface {interface} external_ids:iface-id={port}"
        ));
        self.nbctl(&format!("wait-until Logical_Switch_Port {port} up=true"));
    }

    fn set_addresses(&self, port: &str, addresses: &str) {
        run(self
            .command("ovn-nbctl", "lsp-set-addresses")
            .args([port, addresses]));
    }

    fn spawn(&mut self, name: &str, args: &str) {
        let mut command = self.command(name, args);
        let daemon = Process::spawn(name, command.arg("-vsyslog:off"));
        self.daemons.push(daemon);
    }

    fn nbctl(&self, args: &str) {
        run(&mut self.command("ovn-nbctl", &format!("--timeout=60 {args}")));
    }

    fn vsctl(&self, args: &str) {
        run(&mut self.command("ovs-vsctl", &format!("--timeout=60 {args}")));
    }

    /// `args` is split at white space.
    fn command(&self, name: &str, args: &str) -> Command {
        let mut command = program(self.installation.join("bin").join(name));
        for variable in [
            "OVS_RUNDIR",
            "OVN_RUNDIR",
            "OVS_SYSCONFDIR",
            "OVN_SYSCONFDIR",
        ] {
            command.env(variable, &self.dir);
        }
        command.args(args.split_whitespace());
        command
    }
}

/// The userspace datapath does not fill in the checksums that a sender leaves to its hardware.
fn stop_offloading(ethtool: &mut Command, interface: &str) {
    run(ethtool.args(["--offload", interface, "tx", "off"]));
}

impl LoadBalancer for Ovn {
    fn add(&self, name: &str, host: &Host) {
        stop_offloading(&mut host.command("ethtool"), "eth0");
        let addresses = format!("{} {} {}", host.mac(), host.v4, host.v6);
        self.plug(name, host.link(), &addresses);
        (self.members.lock().unwrap()).insert(name.to_owned(), host.v4);
        self.reload();
    }

    fn remove(&self, name: &str) {
        self.members.lock().unwrap().remove(name);
        self.reload();
    }

    /// OVN also sends clients to a member that has no status yet.
    fn pool(&self) -> Vec<String> {
        let query = "--bare --columns=logical_port find Service_Monitor status=offline";
        let offline = run(&mut self.command("ovn-sbctl", query));
        let members = self.members.lock().unwrap();
        let is_up = |name: &&String| !offline.lines().any(|line| line == *name);
        members.keys().filter(is_up).cloned().collect()
    }

    fn reload(&self) {
        let (backends, ports): (Vec<_>, Vec<_>) = (self.members.lock().unwrap().iter())
            .map(|(name, ip)| {
                (
                    format!("{ip}:{API_PORT}"),
                    format!(r#""{ip}"="{name}:{MONITOR}""#),
                )
            })
            .unzip();
        let (backends, ports) = (backends.join(","), ports.join(","));
        self.nbctl(&format!(
            r#"--wait=hv set Load_Balancer api vips={{"{VIP}:{API_PORT}"="{backends}"}}
               ip_port_mappings={{{ports}}}"#
        ));
    }
}
