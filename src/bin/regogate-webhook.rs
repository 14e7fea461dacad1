fn main() -> std::process::ExitCode {
    regogate_kubernetes::main(regogate::envoy_contract)
}
