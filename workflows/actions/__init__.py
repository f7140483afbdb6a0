"""What users do to workflows and jobs. The API and the pages both call these, and each checks permission."""
