fn main() -> std::process::ExitCode {
    regogate_kubernetes::kubectl_main()
}
