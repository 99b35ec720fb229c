- name: Write a page for each host
  hosts: all
  gather_facts: false
  tasks:
    - name: Make the folder
      ansible.builtin.file:
        path: "{{ folder }}"
        state: directory
        mode: "0755"
      run_once: true

    - name: Write the page
      ansible.builtin.copy:
        dest: "{{ folder }}/{{ inventory_hostname }}.txt"
        content: "Served by {{ inventory_hostname }}\n"
        mode: "0644"
