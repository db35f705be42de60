//! The tests that need the lab, in one binary so that it is compiled and linked once.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod ahead;
mod balancers;
mod calm;
mod chart;
mod checkers;
mod cluster_api;
mod commands;
mod configuration;
mod connection_limits;
mod credentials;
mod dialects;
mod doubtful_settings;
mod endpoints;
mod evidence;
mod faults;
mod gate;
mod handoff;
mod holds;
mod hosted;
mod install;
mod joining;
mod kube_proxy;
mod kubeconfigs;
mod kubelet;
mod lab_itself;
mod leaders;
mod logind;
mod maintenance;
mod manual;
mod marks;
mod measuring;
mod monitoring;
mod octavia;
mod openstack;
mod outage;
mod overview;
mod paths;
mod peers;
mod programs;
mod quorum;
mod readiness;
mod release;
mod released;
mod reports;
mod rollout;
mod service_policy;
mod shadow;
mod sickness;
mod state;
mod support;
mod turns;
mod watching;

use drainward_lab as lab;
